# A message is invisible a minute longer than its function may run. AWS suggests six times as long, for throttled
# functions; here the tick resends the runs that have not started, and so nothing waits for a redelivery.
Resources:
  WorkQueue:
    Type: AWS::SQS::Queue
    Properties:
      VisibilityTimeout: 960
      SqsManagedSseEnabled: true
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadLetters.Arn, maxReceiveCount: 5}

  DataQueue:
    Type: AWS::SQS::Queue
    Properties:
      VisibilityTimeout: 960
      SqsManagedSseEnabled: true
      RedrivePolicy: {deadLetterTargetArn: !GetAtt DeadLetters.Arn, maxReceiveCount: 3}

  # One for both, since each monitored queue costs an alarm, and the remedy is the same.
  DeadLetters:
    Type: AWS::SQS::Queue
    Properties:
      MessageRetentionPeriod: 1209600  # 14 days, the SQS maximum.
      SqsManagedSseEnabled: true

Outputs:
  DeadLetters: {Value: !Ref DeadLetters}
