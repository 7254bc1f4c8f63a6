"""Resolves the conditions and references of a template, as CloudFormation does for one stack."""

import re

ACCOUNT = "123456789012"
REGION = "us-east-1"

_NO_VALUE = sentinel("_NO_VALUE")
_ARN_FORMATS = {
    "AWS::SQS::Queue": f"arn:aws:sqs:{REGION}:{ACCOUNT}:{{}}",
    "AWS::S3::Bucket": "arn:aws:s3:::{}",
    "AWS::IAM::Role": f"arn:aws:iam::{ACCOUNT}:role{{path}}{{}}",
    "AWS::ECS::Cluster": f"arn:aws:ecs:{REGION}:{ACCOUNT}:cluster/{{}}",
    "AWS::Logs::LogGroup": f"arn:aws:logs:{REGION}:{ACCOUNT}:log-group:{{}}:*",
}


class ResolvedTemplate:
    def __init__(self, template, name="slotwise", *, names=None, **options):
        """`names` maps resources to physical names, in place of the names that AWS would generate."""
        self.template, self.name, self._names = template, name, names or {}
        defaults = {key: str(parameter.get("Default", "")) for key, parameter in template["Parameters"].items()}
        assert options.keys() <= defaults.keys()
        pseudo_parameters = {
            "StackName": name,
            "StackId": name,
            "Region": REGION,
            "AccountId": ACCOUNT,
            "Partition": "aws",
        }
        pseudo_parameters |= {"URLSuffix": "amazonaws.com", "NoValue": _NO_VALUE}
        self._values = defaults | options | {f"AWS::{key}": value for key, value in pseudo_parameters.items()}

    def __getitem__(self, resource):
        assert self.has_resource(resource), f"this stack has no {resource}"
        return self.resolve(self.template["Resources"][resource].get("Properties", {}))

    def has_resource(self, resource):
        condition = self.template["Resources"][resource].get("Condition")
        return not condition or self.resolve({"Condition": condition})

    def get_resources(self, resource_type):
        resources = self.template["Resources"].items()
        return {
            name: self[name]
            for name, resource in resources
            if resource.get("Type") == resource_type and self.has_resource(name)
        }

    def get_variables(self, function):
        global_variables = self.resolve(self.template["Globals"]["Function"]["Environment"]["Variables"])
        return global_variables | self[function].get("Environment", {}).get("Variables", {})

    def get_statements(self, role):
        documents = [policy["PolicyDocument"] for policy in self[role].get("Policies", [])]
        for name, policy in self.get_resources("AWS::IAM::ManagedPolicy").items():
            if self.resolve_ref(name) in self[role].get("ManagedPolicyArns", []) or self.resolve_ref(
                role
            ) in policy.get("Roles", []):
                documents.append(policy["PolicyDocument"])
        return [statement for document in documents for statement in document["Statement"]]

    def get_physical_name(self, resource):
        assert self.has_resource(resource), f"this stack has no {resource}"
        properties = self.template["Resources"][resource].get("Properties", {})
        explicit_name = properties.get("ClusterName") or properties.get("LogGroupName")
        return self.resolve(explicit_name) or self._names.get(resource) or f"{self.name}-{resource}".lower()

    def resolve_ref(self, name):
        if name in self._values:
            return self._values[name]
        if self.template["Resources"][name].get("Type") == "AWS::SQS::Queue":
            return f"https://sqs.{REGION}.amazonaws.com/{ACCOUNT}/{self.get_physical_name(name)}"
        return self.get_physical_name(name)

    def get_attribute(self, name, attribute="Arn"):
        resource = self.template["Resources"][name]
        if attribute != "Arn":
            return self.get_physical_name(name)
        path = resource.get("Properties", {}).get("Path", "/")
        return _ARN_FORMATS.get(resource.get("Type"), "arn:{}").format(self.get_physical_name(name), path=path)

    def resolve(self, node):
        if isinstance(node, list):
            return [value for child in node if (value := self.resolve(child)) is not _NO_VALUE]
        if not isinstance(node, dict):
            return node
        if len(node) == 1 and re.match("Ref$|Condition$|Fn::", function := next(iter(node))):
            return self._call_intrinsic(function.removeprefix("Fn::"), node[function])
        return {key: value for key, child in node.items() if (value := self.resolve(child)) is not _NO_VALUE}

    def _call_intrinsic(self, function, argument):
        if function == "If":
            return self.resolve(argument[1 if self._call_intrinsic("Condition", argument[0]) else 2])
        intrinsics = {
            "Ref": self.resolve_ref,
            "Condition": lambda name: self.resolve(self.template["Conditions"][name]),
            "GetAtt": lambda parts: self.get_attribute(*parts),
            "Sub": lambda operand: (
                self._substitute_variables(operand, {})
                if isinstance(operand, str)
                else self._substitute_variables(*operand)
            ),
            "Equals": lambda pair: pair[0] == pair[1],
            "Not": lambda operands: not operands[0],
            "And": all,
            "Split": lambda pair: pair[1].split(pair[0]),
        }
        return intrinsics[function](self.resolve(argument))

    def _substitute_variables(self, text, variables):
        def resolve_variable(match):
            return variables.get(match[1]) or (
                self.get_attribute(*match[1].split(".")) if "." in match[1] else self.resolve_ref(match[1])
            )

        return re.sub(r"\$\{([^}]+)}", resolve_variable, text)
