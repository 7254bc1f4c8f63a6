"""The store adapter on DynamoDB."""
