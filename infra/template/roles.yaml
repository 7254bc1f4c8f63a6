# The stack's own roles are under the path /slotwise/. The roles that jobs may use are named <stack>_job_...,
# and as no stack's name contains a "/" or a "_", that pattern matches no role of this stack or of another.
# A statement whose Sid begins with "Lambda" is for the service, not for Slotwise's code.
Resources:
  TickRole:
    Type: AWS::IAM::Role
    Properties:
      Path: /slotwise/
      AssumeRolePolicyDocument: &only-lambda
        Version: "2012-10-17"
        Statement: [{Effect: Allow, Principal: {Service: lambda.amazonaws.com}, Action: sts:AssumeRole}]
      Policies:
        - PolicyName: tick
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - &log
                Sid: LambdaLogs
                Effect: Allow
                Action: [logs:CreateLogStream, logs:PutLogEvents]
                Resource: !GetAtt FunctionLogs.Arn
              # IAM authorizes a transaction by the actions in it.
              - &store
                Sid: Store
                Effect: Allow
                Action: [dynamodb:BatchGetItem, dynamodb:DeleteItem, dynamodb:PutItem, dynamodb:Query]
                Resource: &table !Sub
                  - arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${Name}
                  - &name {Name: !If [OwnTable, !Ref Table, !Ref ExistingTable]}
              - &index
                Sid: Index
                Effect: Allow
                Action: dynamodb:Query
                Resource: !Sub
                  - arn:${AWS::Partition}:dynamodb:${AWS::Region}:${AWS::AccountId}:table/${Name}/index/marks
                  - *name
              - &send
                Sid: SendWork
                Effect: Allow
                Action: sqs:SendMessage
                Resource: !GetAtt WorkQueue.Arn
              # Without this, S3 returns 403 for a key that does not exist.
              - &missing
                Sid: SeeMissingFiles
                Effect: Allow
                Action: s3:ListBucket
                Resource: !GetAtt Bucket.Arn
              - Sid: ForgetTasks
                Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource: !Sub ${Bucket.Arn}/tasks/*/launch.json
              - Sid: DeleteFiles
                Effect: Allow
                Action: s3:DeleteObject
                Resource: &files [!Sub "${Bucket.Arn}/tasks/*", !Sub "${Bucket.Arn}/data/*", !Sub "${Bucket.Arn}/logs/*"]

  WorkerRole:
    Type: AWS::IAM::Role
    Properties:
      Path: /slotwise/
      AssumeRolePolicyDocument: *only-lambda
      ManagedPolicyArns: [!Ref WorkerPolicy]

  # This and ApiPolicy are separate so that the role of `slotwise serve --stack` can use them too.
  WorkerPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Path: /slotwise/
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - *log
          - *store
          - *index
          - *send
          - *missing
          - &poll
            Sid: LambdaPolls
            Effect: Allow
            Action: [sqs:DeleteMessage, sqs:GetQueueAttributes, sqs:ReceiveMessage]
            Resource: !GetAtt WorkQueue.Arn
          - Sid: ReadSecrets
            Effect: Allow
            Action: ssm:GetParameter
            Resource: &secrets !Sub
              arn:${AWS::Partition}:ssm:${AWS::Region}:${AWS::AccountId}:parameter/slotwise/${AWS::StackName}/*
          # SES authorizes a raw message by either action. In the sandbox it also checks each recipient's identity.
          - &mail !If
            - SendsMail
            - Sid: SendMail
              Effect: Allow
              Action: [ses:SendEmail, ses:SendRawEmail]
              Resource:
                - !Sub arn:${AWS::Partition}:ses:${AWS::Region}:${AWS::AccountId}:identity/*
                - !Sub arn:${AWS::Partition}:ses:${AWS::Region}:${AWS::AccountId}:configuration-set/*
              Condition: {StringEquals: {ses:FromAddress: !Ref MailFrom}}
            - !Ref AWS::NoValue
          - &assume
            Sid: AssumeJobRoles
            Effect: Allow
            Action: sts:AssumeRole
            Resource: !Sub arn:${AWS::Partition}:iam::*:role/${AWS::StackName}_job_*
          - Sid: PassTaskRoles
            Effect: Allow
            Action: iam:PassRole
            Resource:
              - !Sub arn:${AWS::Partition}:iam::${AWS::AccountId}:role/${AWS::StackName}_job_*
              - !GetAtt ExecutionRole.Arn
            Condition: {StringEquals: {iam:PassedToService: ecs-tasks.amazonaws.com}}
          - Sid: DefineTasks
            Effect: Allow
            Action: ecs:RegisterTaskDefinition
            Resource: &definitions !Sub
              arn:${AWS::Partition}:ecs:${AWS::Region}:${AWS::AccountId}:task-definition/${AWS::StackName}-*
          - Sid: FindDefinitions
            Effect: Allow
            Action: ecs:DescribeTaskDefinition
            Resource: "*"  # IAM has no resource for this action.
          - Sid: RunTasks
            Effect: Allow
            Action: ecs:RunTask
            Resource: *definitions
            Condition: &in-cluster {ArnEquals: {ecs:cluster: !GetAtt Cluster.Arn}}
          - Sid: FindTasks
            Effect: Allow
            Action: ecs:ListTasks
            Resource: "*"  # Its only resource is a container instance, and Fargate has none.
            Condition: *in-cluster
          - Sid: FollowTasks
            Effect: Allow
            Action: [ecs:DescribeTasks, ecs:StopTask]
            Resource: &tasks !Sub arn:${AWS::Partition}:ecs:${AWS::Region}:${AWS::AccountId}:task/${Cluster}/*
          - &task-logs
            Sid: ReadTaskLogs
            Effect: Allow
            Action: logs:GetLogEvents
            Resource: !GetAtt TaskLogs.Arn
          - Sid: SendOrders
            Effect: Allow
            Action: sqs:SendMessage
            Resource: !GetAtt DataQueue.Arn
          # Also what a task does with the URLs that this role signs for it.
          - Sid: KeepFiles
            Effect: Allow
            Action: [s3:GetObject, s3:PutObject]
            Resource: *files
          - Sid: ClearTasks
            Effect: Allow
            Action: s3:DeleteObject
            Resource: !Sub ${Bucket.Arn}/tasks/*

  ApiRole:
    Type: AWS::IAM::Role
    Properties:
      Path: /slotwise/
      AssumeRolePolicyDocument: *only-lambda
      ManagedPolicyArns: [!Ref ApiPolicy]

  ApiPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Path: /slotwise/
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - *log
          - *store
          - *index
          - *send
          - *missing
          - *assume
          - *task-logs
          - Sid: CheckInTransactions
            Effect: Allow
            Action: dynamodb:ConditionCheckItem
            Resource: *table
          - Sid: KeepSecrets
            Effect: Allow
            Action: [ssm:DeleteParameter, ssm:GetParameter, ssm:PutParameter]
            Resource: *secrets
          - Sid: SeeTasks
            Effect: Allow
            Action: ecs:DescribeTasks
            Resource: *tasks
          - Sid: ReadFiles
            Effect: Allow
            Action: s3:GetObject
            Resource:
              - !Sub ${Bucket.Arn}/data/*
              - !Sub ${Bucket.Arn}/logs/*
              - !Sub ${Bucket.Arn}/tasks/*/launch.json
              - !Sub ${Bucket.Arn}/tasks/*/log
          - Sid: ConvertForDownloads
            Effect: Allow
            Action: [s3:AbortMultipartUpload, s3:PutObject]
            Resource: !Sub ${Bucket.Arn}/data/*.csv

  # It runs users' SQL, so it has neither the table nor the secrets.
  DataRole:
    Type: AWS::IAM::Role
    Properties:
      Path: /slotwise/
      AssumeRolePolicyDocument: *only-lambda
      Policies:
        - PolicyName: data
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - *log
              - *send
              - *missing
              - *mail
              - Sid: NotFargateFiles
                Effect: Deny
                Action: [s3:GetObject, s3:PutObject]
                Resource: [!Sub "${Bucket.Arn}/tasks/*/task.env", !Sub "${Bucket.Arn}/tasks/*/links.json"]
              - <<: *poll
                Resource: !GetAtt DataQueue.Arn
              - Sid: CarryOutOrders
                Effect: Allow
                Action: [s3:GetObject, s3:PutObject]
                Resource: [!Sub "${Bucket.Arn}/tasks/*", !Sub "${Bucket.Arn}/data/*"]
              - Sid: AbandonUploads
                Effect: Allow
                Action: s3:AbortMultipartUpload
                Resource: !Sub ${Bucket.Arn}/data/*

  # How `--stack` finds the table and the queue.
  LookupPolicy:
    Type: AWS::IAM::ManagedPolicy
    Properties:
      Path: /slotwise/
      PolicyDocument:
        Version: "2012-10-17"
        Statement:
          - {Effect: Allow, Action: cloudformation:DescribeStacks, Resource: !Ref AWS::StackId}
          - {Effect: Allow, Action: lambda:GetFunctionConfiguration, Resource: !GetAtt Worker.Arn}

Outputs:
  WorkerRole: {Value: !GetAtt WorkerRole.Arn}
  ApiRole: {Value: !GetAtt ApiRole.Arn}
  WorkerPolicy: {Value: !Ref WorkerPolicy}
  ApiPolicy: {Value: !Ref ApiPolicy}
  LookupPolicy: {Value: !Ref LookupPolicy}
