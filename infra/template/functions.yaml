# Tick, Worker, APIHandler and RestAPI are merged into the template that Chalice generates from app.py.
# infra/template.py adds each function's code, runtime and architecture.
Globals:
  Function:
    # Slotwise writes its own JSON lines, and this format passes them through.
    LoggingConfig: {LogGroup: !Ref FunctionLogs, LogFormat: Text}
    Environment:
      Variables:
        SLOTWISE_STACK: !Ref AWS::StackName
        SLOTWISE_TABLE: !If [OwnTable, !Ref Table, !Ref ExistingTable]
        SLOTWISE_SHARDS: !Ref Shards
        SLOTWISE_QUEUE_URL: !Ref WorkQueue
        SLOTWISE_DATA_QUEUE_URL: !Ref DataQueue
        SLOTWISE_BUCKET: !Ref Bucket
        SLOTWISE_SECRET_PREFIX: !Sub /slotwise/${AWS::StackName}/
        SLOTWISE_MAIL_FROM: !Ref MailFrom
        SLOTWISE_WORKER_TIMEOUT_SECONDS: "900"
        SLOTWISE_QUEUE_TIMEOUT_SECONDS: !Ref QueueTimeoutSeconds
        SLOTWISE_DEAD_AFTER_SECONDS: !Ref DeadAfterSeconds
        SLOTWISE_CLUSTER: !Ref Cluster
        SLOTWISE_TASK_SUBNETS: !If [OwnNetwork, !Sub "${SubnetA},${SubnetB}", !Ref Subnets]
        SLOTWISE_TASK_SECURITY_GROUP: !If [OwnNetwork, !Ref OwnSecurityGroup, !Ref GivenSecurityGroup]
        SLOTWISE_TASK_PUBLIC_IP: !If [OwnNetwork, "true", "false"]
        SLOTWISE_EXECUTION_ROLE: !GetAtt ExecutionRole.Arn
        SLOTWISE_TASK_LOG_GROUP: !Ref TaskLogs

Resources:
  FunctionLogs:
    Type: AWS::Logs::LogGroup
    Properties:
      LogGroupName: !Sub /slotwise/${AWS::StackName}/functions
      RetentionInDays: !Ref LogDays

  # Never in a VPC: it calls only AWS, and goes on claiming slots when a NAT gateway is down.
  Tick:
    Properties:
      Role: !GetAtt TickRole.Arn
      MemorySize: 1024
      Timeout: 60
      # The next tick does all that a failed or throttled one would have done.
      EventInvokeConfig: {MaximumRetryAttempts: 0, MaximumEventAgeInSeconds: 60}
      Environment:
        Variables:
          SLOTWISE_API_URL: &url !Sub https://${RestAPI}.execute-api.${AWS::Region}.${AWS::URLSuffix}/api

  Worker:
    Properties:
      Role: !GetAtt WorkerRole.Arn
      MemorySize: 1024
      Timeout: 900
      # Retries and group steps pass through SQS and back, and Lambda would stop such a chain at 16 invocations.
      RecursiveLoop: Allow
      VpcConfig: &network !If
        - GivenNetwork
        - {SubnetIds: !Split [",", !Ref Subnets], SecurityGroupIds: [!Ref GivenSecurityGroup]}
        - {SubnetIds: [], SecurityGroupIds: []}  # Only empty lists detach a function from a VPC.
      Events:
        WorkerSqsEventSource:
          Properties:
            Queue: !GetAtt WorkQueue.Arn
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: !If [LimitsWorkers, {MaximumConcurrency: !Ref WorkerConcurrency}, !Ref AWS::NoValue]

  DataWorker:
    Type: AWS::Serverless::Function
    Properties:
      Handler: chalicelib.wiring.data_lambda.handle
      Role: !GetAtt DataRole.Arn
      Layers: [!Ref DataLayer]
      MemorySize: !Ref DataMemory
      EphemeralStorage: {Size: 10240}
      Timeout: 900
      RecursiveLoop: Allow
      VpcConfig: *network
      Events:
        Orders:
          Type: SQS
          Properties:
            Queue: !GetAtt DataQueue.Arn
            BatchSize: 1  # A data task may need all of the memory, disk and time.
            FunctionResponseTypes: [ReportBatchItemFailures]
            ScalingConfig: {MaximumConcurrency: !Ref DataConcurrency}

  DataLayer:
    Type: AWS::Lambda::LayerVersion
    Properties:
      LayerName: !Sub ${AWS::StackName}-data
      Description: DuckDB, SQLAlchemy and the database drivers

  # In the workers' network, so that a connection test has the same network access as a job.
  APIHandler:
    Properties:
      Role: !GetAtt ApiRole.Arn
      Layers: [!Ref DataLayer]
      MemorySize: 1024
      Timeout: 29  # API Gateway's integration timeout.
      VpcConfig: *network

  RestAPI:
    Properties:
      Name: !Ref AWS::StackName
      EndpointConfiguration: {Type: REGIONAL}
      OpenApiVersion: "2.0"  # Without it, SAM deploys a second stage, "Stage", that nothing throttles.
      MethodSettings:
        - ResourcePath: /*
          HttpMethod: "*"
          ThrottlingRateLimit: !Ref ApiRate
          ThrottlingBurstLimit: !Ref ApiBurst
      GatewayResponses:
        # API Gateway's name for a route that it does not know.
        MISSING_AUTHENTICATION_TOKEN:
          StatusCode: "404"
          ResponseParameters: &problem
            Headers: {Content-Type: "'application/problem+json'"}
          ResponseTemplates:
            application/json: >-
              {"type": "about:blank", "title": "Not Found", "status": 404,
              "detail": "There is no such route; GET /v1/openapi.json lists them."}
        THROTTLED:
          StatusCode: "429"
          ResponseParameters: *problem
          ResponseTemplates:
            application/json: >-
              {"type": "about:blank", "title": "Too Many Requests", "status": 429,
              "detail": "This route is over its limit; try again, or raise the stack's ApiRate and ApiBurst."}
        INTEGRATION_TIMEOUT:
          StatusCode: "504"
          ResponseParameters: *problem
          ResponseTemplates:
            application/json: >-
              {"type": "about:blank", "title": "Gateway Timeout", "status": 504,
              "detail": "API Gateway waits 29 s, and this took longer; send or ask for less. A change may have been made."}
        # Each keeps its own status. REQUEST_TOO_LARGE cannot be reworded, so the clients explain a bare 413.
        DEFAULT_5XX:
          ResponseParameters: *problem
          ResponseTemplates:
            application/json: >-
              {"type": "about:blank", "title": "No Answer",
              "detail": "Slotwise's Lambda gave no answer: it was throttled, crashed, ran past 29 s, or was sent over
              6 MB. A change may have been made. Try again, with less if the request was large."}

Outputs:
  Url: {Value: *url}
  Worker: {Value: !Ref Worker}
