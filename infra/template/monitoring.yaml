# Each metric that an alarm reads costs $0.10 a month, and the idle cost is near its budget: see docs/aws.md.
Resources:
  Alarms:
    Type: AWS::SNS::Topic

  AlarmMail:
    Type: AWS::SNS::Subscription
    Condition: MailsAlarms
    Properties: {TopicArn: !Ref Alarms, Protocol: email, Endpoint: !Ref AlarmEmail}

  WorkerErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties: &any
      AlarmName: !Sub ${AWS::StackName}-worker-errors
      AlarmDescription: A call worker crashed or timed out. The runs that it held are closed as lost.
      Namespace: AWS/Lambda
      MetricName: Errors
      Dimensions: [{Name: FunctionName, Value: !Ref Worker}]
      Statistic: Sum
      Period: 300
      EvaluationPeriods: 1
      ComparisonOperator: GreaterThanThreshold
      Threshold: 0
      TreatMissingData: notBreaching
      AlarmActions: [!Ref Alarms]

  TickErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      <<: *any
      AlarmName: !Sub ${AWS::StackName}-tick-errors
      AlarmDescription: A tick crashed or timed out. The next tick completes its work.
      Dimensions: [{Name: FunctionName, Value: !Ref Tick}]

  DataErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      <<: *any
      AlarmName: !Sub ${AWS::StackName}-data-errors
      AlarmDescription: A data worker crashed, timed out or ran out of memory.
      Dimensions: [{Name: FunctionName, Value: !Ref DataWorker}]

  # The API's function returns a 500 for its own exceptions, which Lambda does not count as an error.
  ApiErrorsAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      <<: *any
      AlarmName: !Sub ${AWS::StackName}-api-errors
      AlarmDescription: The API answered with a status of 500 or more.
      Namespace: AWS/ApiGateway
      MetricName: 5XXError
      Dimensions: [{Name: ApiName, Value: !Ref AWS::StackName}]

  SilentTickAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      <<: *any
      AlarmName: !Sub ${AWS::StackName}-silent-tick
      AlarmDescription: No tick has finished for three minutes, so slots are being missed.
      Namespace: Slotwise
      MetricName: TickAge
      Dimensions: &stack [{Name: Stack, Value: !Ref AWS::StackName}]
      Statistic: Maximum
      Period: 60
      EvaluationPeriods: 3
      Threshold: 180
      TreatMissingData: breaching
      OKActions: [!Ref Alarms]

  FailedDeliveriesAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      <<: *any
      AlarmName: !Sub ${AWS::StackName}-failed-deliveries
      AlarmDescription: An alert could not be delivered, so a recipient was not notified of a job failure.
      Namespace: Slotwise
      MetricName: FailedDeliveries
      Dimensions: *stack

  DeadLettersAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      <<: *any
      AlarmName: !Sub ${AWS::StackName}-dead-letters
      AlarmDescription: A message of the work queue or the data queue was moved to the dead-letter queue.
      Namespace: AWS/SQS
      MetricName: ApproximateNumberOfMessagesVisible
      Dimensions: [{Name: QueueName, Value: !GetAtt DeadLetters.QueueName}]
      Statistic: Maximum

  QueueAgeAlarm:
    Type: AWS::CloudWatch::Alarm
    Properties:
      <<: *any
      AlarmName: !Sub ${AWS::StackName}-queue-age
      AlarmDescription: The call workers are not keeping up with their queue.
      Namespace: AWS/SQS
      MetricName: ApproximateAgeOfOldestMessage
      Dimensions: [{Name: QueueName, Value: !GetAtt WorkQueue.QueueName}]
      Statistic: Maximum
      # A healthy message can be delayed for 900 s, and then be in flight for 900 more.
      Threshold: 1800

  Dashboard:
    Type: AWS::CloudWatch::Dashboard
    Condition: HasDashboard
    Properties:
      DashboardName: !Sub ${AWS::StackName}-${AWS::Region}  # Regions share one list of dashboards.

Outputs:
  AlarmTopic: {Value: !Ref Alarms}
  Dashboard:
    Condition: HasDashboard
    Value: !Sub https://console.aws.amazon.com/cloudwatch/home?region=${AWS::Region}#dashboards:name=${Dashboard}
