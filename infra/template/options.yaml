AWSTemplateFormatVersion: "2010-09-09"
Description: Slotwise, a job scheduler  # `make deploy` identifies its own stacks by the first word.

Parameters:
  CodeBucket:
    Description: The bucket, in this region, that holds the package's zip files under slotwise/
    Type: String
    MinLength: 3
  AlarmEmail:
    Description: Where alarms are mailed, once the address has confirmed the subscription
    Type: String
    Default: ""
    AllowedPattern: '([^@\s]+@[^@\s]+)?'
    ConstraintDescription: must be one mail address, or empty
  MailFrom:
    Description: The sender of alerts, verified in SES in this region. In the SES sandbox, so must each recipient be
    Type: String
    Default: ""
    AllowedPattern: '([^@\s<>]+@[^@\s<>]+)?'
    ConstraintDescription: must be one mail address without a display name, or empty
  VpcId:
    Description: Your own VPC, to reach private databases and URLs. Goes with Subnets
    Type: String
    Default: ""
    AllowedPattern: (vpc-[0-9a-f]+)?
    ConstraintDescription: must be the id of a VPC, or empty
  Subnets:
    Description: Private subnets of that VPC, each with a route to a NAT gateway, separated by commas
    Type: String
    Default: ""
    AllowedPattern: (subnet-[0-9a-f]+(,subnet-[0-9a-f]+){0,15})?
    ConstraintDescription: must be up to 16 subnet ids separated by commas without spaces, or empty
  WorkerConcurrency:
    Description: The most call workers at once, from 2. 0 sets no limit
    Type: String
    Default: "0"
    AllowedPattern: 0|[2-9]|[1-9][0-9]{1,2}|1000
    ConstraintDescription: must be 0, or from 2 to 1000
  DataConcurrency:
    Description: The most data workers at once
    Type: Number
    Default: 4
    MinValue: 2
    MaxValue: 1000
  DataMemory:
    Description: A data worker's memory in MB. New accounts may be limited to 3008
    Type: Number
    Default: 3008
    MinValue: 1024
    MaxValue: 10240
  Shards:
    Description: Shards of the table's index. Raise it at any time; lowering it hides jobs from the tick
    Type: Number
    Default: 8
    MinValue: 1
    MaxValue: 1000
  WarmWrites:
    Description: Write units a second that the table and its index take at once. 0 leaves DynamoDB's own 4000
    Type: String
    Default: "0"
    AllowedPattern: 0|[4-9][0-9]{3}|[1-9][0-9]{4,6}
    ConstraintDescription: must be 0, or 4000 or more
  WarmReads:
    Description: Read units a second, if WarmWrites is set too. 0 leaves DynamoDB's own 12000
    Type: String
    Default: "0"
    AllowedPattern: 0|1[2-9][0-9]{3}|[2-9][0-9]{4}|[1-9][0-9]{5,6}
    ConstraintDescription: must be 0, or 12000 or more
  ApiRate:
    Description: Requests a second to each route of the API
    Type: Number
    Default: 100
    MinValue: 1
  ApiBurst:
    Description: Requests at once to each route of the API
    Type: Number
    Default: 200
    MinValue: 1
  LogDays:
    Description: How long CloudWatch keeps logs
    Type: Number
    Default: 30
    AllowedValues: [7, 14, 30, 60, 90, 180, 365, 731, 1827, 3653]
  WithDashboard:
    Description: Whether to make the CloudWatch dashboard, which is most of the idle bill beyond the free tier
    Type: String
    Default: "yes"
    AllowedValues: ["yes", "no"]
  QueueTimeoutSeconds:
    Description: A run that is still queued after this long fails
    Type: Number
    Default: 900
    MinValue: 1
  DeadAfterSeconds:
    Description: A worker that does not renew its lease for this long is considered dead
    Type: Number
    Default: 60
    MinValue: 1
  ExistingTable:
    Description: A restored or retained table to use in place of the stack's own
    Type: String
    Default: ""
    AllowedPattern: ([A-Za-z0-9_.-]{3,255})?
    ConstraintDescription: must be the name of a table, or empty

Rules:
  SubnetsGoWithTheirVpc:
    Assertions:
      - AssertDescription: Set both VpcId and Subnets, or neither
        Assert: !Or
          - !And [!Equals [!Ref VpcId, ""], !Equals [!Ref Subnets, ""]]
          - !And [!Not [!Equals [!Ref VpcId, ""]], !Not [!Equals [!Ref Subnets, ""]]]

Conditions:
  OwnTable: !Equals [!Ref ExistingTable, ""]
  OwnNetwork: !Not [!Condition GivenNetwork]
  GivenNetwork: !And [!Not [!Equals [!Ref VpcId, ""]], !Not [!Equals [!Ref Subnets, ""]]]
  SendsMail: !Not [!Equals [!Ref MailFrom, ""]]
  MailsAlarms: !Not [!Equals [!Ref AlarmEmail, ""]]
  HasDashboard: !Equals [!Ref WithDashboard, "yes"]
  LimitsWorkers: !Not [!Equals [!Ref WorkerConcurrency, "0"]]
  WarmedForReads: !Not [!Equals [!Ref WarmReads, "0"]]
  Warmed: !Not [!Equals [!Ref WarmWrites, "0"]]
