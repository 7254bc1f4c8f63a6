Resources:
  # infra/template.py adds its keys, index and time to live from chalicelib/aws/dynamodb/schema.py.
  Table:
    Type: AWS::DynamoDB::Table
    Condition: OwnTable
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      WarmThroughput: !If
        - Warmed
        - WriteUnitsPerSecond: !Ref WarmWrites
          ReadUnitsPerSecond: !If [WarmedForReads, !Ref WarmReads, !Ref AWS::NoValue]
        - !Ref AWS::NoValue
      PointInTimeRecoverySpecification: {PointInTimeRecoveryEnabled: true}

  # Not versioned: an old version of a task's file would keep its secrets.
  Bucket:
    Type: AWS::S3::Bucket
    DeletionPolicy: RetainExceptOnCreate
    UpdateReplacePolicy: Retain
    Properties:
      PublicAccessBlockConfiguration:
        BlockPublicAcls: true
        BlockPublicPolicy: true
        IgnorePublicAcls: true
        RestrictPublicBuckets: true
      OwnershipControls:
        Rules: [{ObjectOwnership: BucketOwnerEnforced}]
      BucketEncryption:
        ServerSideEncryptionConfiguration: [{ServerSideEncryptionByDefault: {SSEAlgorithm: AES256}}]
      LifecycleConfiguration:
        Rules:
          - {Id: tasks, Status: Enabled, Prefix: tasks/, ExpirationInDays: 30}
          - {Id: uploads, Status: Enabled, AbortIncompleteMultipartUpload: {DaysAfterInitiation: 1}}

  BucketPolicy:
    Type: AWS::S3::BucketPolicy
    Properties:
      Bucket: !Ref Bucket
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - Effect: Deny
            Principal: "*"
            Action: s3:*
            Resource: [!GetAtt Bucket.Arn, !Sub "${Bucket.Arn}/*"]
            Condition: {Bool: {aws:SecureTransport: "false"}}

Outputs:
  Table: {Value: !If [OwnTable, !Ref Table, !Ref ExistingTable]}
  Bucket: {Value: !Ref Bucket}
