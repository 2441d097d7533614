AWSTemplateFormatVersion: "2010-09-09"
Description: A permanent TensorBoard for a tfruns_py store in S3, on Fargate behind a load balancer.

Parameters:
  Image:
    Type: String
    Description: The image built from the Dockerfile beside this template, in ECR.
  Bucket:
    Type: String
    AllowedPattern: "[a-z0-9.-]+"
  Prefix:
    Type: String
    Description: The store's prefix in the bucket, with no slash at either end.
    AllowedPattern: "[A-Za-z0-9_.=-]+(/[A-Za-z0-9_.=-]+)*"
  AllowedAddresses:
    Type: String
    Description: The range that may reach the board, such as 203.0.113.0/24. It cannot be everyone.
    AllowedPattern: '(\d{1,3}\.){3}\d{1,3}/([89]|[12]\d|3[0-2])'
  Certificate:
    Type: String
    Description: The ARN of an ACM certificate for the name that you will point at the board.
  Vpc:
    Type: AWS::EC2::VPC::Id
  Subnets:
    Type: List<AWS::EC2::Subnet::Id>
    Description: Two or more public subnets, in different zones.

Resources:
  Token:
    Type: AWS::SecretsManager::Secret
    Properties:
      GenerateSecretString: { PasswordLength: 40, ExcludePunctuation: true }

  Logs:
    Type: AWS::Logs::LogGroup
    Properties: { RetentionInDays: 30 }

  StartingRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: "sts:AssumeRole", Principal: { Service: ecs-tasks.amazonaws.com } }
      ManagedPolicyArns:
        - !Sub arn:${AWS::Partition}:iam::aws:policy/service-role/AmazonECSTaskExecutionRolePolicy
      Policies:
        - PolicyName: read-the-token
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - { Effect: Allow, Action: "secretsmanager:GetSecretValue", Resource: !Ref Token }

  BoardRole:
    Type: AWS::IAM::Role
    Properties:
      AssumeRolePolicyDocument:
        Version: "2012-10-17"
        Statement:
          - { Effect: Allow, Action: "sts:AssumeRole", Principal: { Service: ecs-tasks.amazonaws.com } }
      Policies:
        - PolicyName: read-the-store
          PolicyDocument:
            Version: "2012-10-17"
            Statement:
              - Effect: Allow
                Action: s3:ListBucket
                Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}
                Condition:
                  StringLike:
                    s3:prefix: !Sub ${Prefix}/*
              - Effect: Allow
                Action: s3:GetObject
                Resource: !Sub arn:${AWS::Partition}:s3:::${Bucket}/${Prefix}/*

  BalancerGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: HTTPS from the allowed addresses
      VpcId: !Ref Vpc
      SecurityGroupIngress:
        - { IpProtocol: tcp, FromPort: 443, ToPort: 443, CidrIp: !Ref AllowedAddresses }

  BoardGroup:
    Type: AWS::EC2::SecurityGroup
    Properties:
      GroupDescription: Port 6006 from the load balancer alone
      VpcId: !Ref Vpc
      SecurityGroupIngress:
        - { IpProtocol: tcp, FromPort: 6006, ToPort: 6006, SourceSecurityGroupId: !Ref BalancerGroup }

  Balancer:
    Type: AWS::ElasticLoadBalancingV2::LoadBalancer
    Properties:
      Subnets: !Ref Subnets
      SecurityGroups: [!Ref BalancerGroup]

  Targets:
    Type: AWS::ElasticLoadBalancingV2::TargetGroup
    Properties:
      VpcId: !Ref Vpc
      TargetType: ip
      Protocol: HTTP
      Port: 6006
      HealthCheckPath: /health

  Listener:
    Type: AWS::ElasticLoadBalancingV2::Listener
    Properties:
      LoadBalancerArn: !Ref Balancer
      Protocol: HTTPS
      Port: 443
      SslPolicy: ELBSecurityPolicy-TLS13-1-2-2021-06
      Certificates: [{ CertificateArn: !Ref Certificate }]
      DefaultActions: [{ Type: forward, TargetGroupArn: !Ref Targets }]

  Cluster:
    Type: AWS::ECS::Cluster

  Task:
    Type: AWS::ECS::TaskDefinition
    Properties:
      RequiresCompatibilities: [FARGATE]
      NetworkMode: awsvpc
      Cpu: "1024"
      Memory: "4096"
      ExecutionRoleArn: !GetAtt StartingRole.Arn
      TaskRoleArn: !GetAtt BoardRole.Arn
      ContainerDefinitions:
        - Name: board
          Image: !Ref Image
          PortMappings: [{ ContainerPort: 6006 }]
          Environment:
            - Name: TFRUNS_DIR
              Value: !Sub s3://${Bucket}/${Prefix}
          Secrets: [{ Name: TFRUNS_TOKEN, ValueFrom: !Ref Token }]
          LogConfiguration:
            LogDriver: awslogs
            Options:
              awslogs-group: !Ref Logs
              awslogs-region: !Ref AWS::Region
              awslogs-stream-prefix: board

  Service:
    Type: AWS::ECS::Service
    DependsOn: Listener
    Properties:
      Cluster: !Ref Cluster
      TaskDefinition: !Ref Task
      LaunchType: FARGATE
      DesiredCount: 1 # viewers share one selection, which lives in this task
      HealthCheckGracePeriodSeconds: 900 # the first start indexes the store
      NetworkConfiguration:
        AwsvpcConfiguration:
          AssignPublicIp: ENABLED # to reach ECR and S3 with no NAT gateway
          Subnets: !Ref Subnets
          SecurityGroups: [!Ref BoardGroup]
      LoadBalancers: [{ ContainerName: board, ContainerPort: 6006, TargetGroupArn: !Ref Targets }]

Outputs:
  Address:
    Description: Point the certificate's name at this.
    Value: !GetAtt Balancer.DNSName
  TokenSecret:
    Value: !Ref Token
