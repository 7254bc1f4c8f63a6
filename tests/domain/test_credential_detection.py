import json

import pytest
from hypothesis import given
from hypothesis import strategies as st

from chalicelib.domain.security.credential_matching import restore_credentials
from chalicelib.domain.security.credential_names import CREDENTIAL_KEYWORDS, is_credential_name
from chalicelib.domain.security.credentials import find_credentials, get_secret_values, mask_credentials
from chalicelib.domain.security.redaction import MASK

CREDENTIAL_NAMES = """
    Authorization Proxy-Authorization X-Authentication X-Auth X-Auth-User Cookie X-Api-Key apikey Key X-AppKey X-Key-Id
    Ocp-Apim-Subscription-Key x-functions-key X-Session-Id JSESSIONID X-CSRFToken X-Hub-Signature-256 X-JWT-Assertion
    X-Amz-Security-Token X-Routing-Key X-Bearer X-Credentials X-Pwd PGPASSWORD MYSQL_PWD DB_PASS SSHPASS GPG_PASSPHRASE
    AWS_SECRET_ACCESS_KEY COSMOS_PRIMARY_KEY GITHUB_PAT clientSecret access_tokens sig author_token KEYCLOAK_PASSWORD
""".split()  # noqa: SIM905
ORDINARY_NAMES = """
    SORT_KEY partitionKey primary_key author X-Author authors authority keyword KEYWORDS max_tokens maxOutputTokens
    tokenizer monkey bypass passenger design PATH TOKEN_FILE token_type AUTH_URL SESSION_TIMEOUT KmsKeyId secretName
""".split()  # noqa: SIM905


@pytest.mark.parametrize("name", CREDENTIAL_NAMES)
def test_credential_name_is_recognized(name):
    assert is_credential_name(name)
    assert any(keyword in name.lower() for keyword in CREDENTIAL_KEYWORDS)


@pytest.mark.parametrize("name", ORDINARY_NAMES)
def test_ordinary_name_is_not_a_credential(name):
    assert not is_credential_name(name)


def build_http(**fields):
    return {"httpTarget": fields}


def build_env(**variables):
    return {"scriptTarget": {"env": variables}}


def build_shell(code):
    return {"scriptTarget": {"language": "shell", "code": code}}


def build_aws(**parameters):
    return {"awsTarget": {"parameters": parameters}}


@pytest.mark.parametrize(
    "document",
    [
        build_http(url="https://host/path?author=ann&api_key=s3cret&page=2"),
        build_http(url="https://host/?token=s3cret&token=s3cret&at={{slotwise.scheduledTime - 1d | date}}"),
        build_http(url="https://hooks.slack.com/services/s3cret"),
        build_http(url="https://api.telegram.org/bots3cret/sendMessage"),
        build_http(headers={"Referer": "https://host/?sig=s3cret", "X-Api-Key": "s3cret"}),
        build_http(body={"user": {"name": "ann", "password": "s3cret"}, "max_tokens": 5, "useAuth": True}),
        build_http(body={"credentials": {"id": "s3cret"}, "tokens": ["s3cret"], "session": {"title": "Keynote"}}),
        build_http(body='{ "price": 10.50,\n  "password" : "s3cret", "password": "s3cret"}'),
        build_http(body='{"at": {{slotwise.scheduledTime | unix}}, "items": [{"token": "s3cret"},]}'),
        build_http(body=json.dumps({"payload": json.dumps({"secret": "s3cret"})})),
        build_http(body="client_secret=s3cret&grant_type=password&user[password]=s3cret"),
        build_env(PGPASSWORD="s3cret", SORT_KEY="name", PWD="/srv", USE_AUTH="true", TOKEN="{{slotwise.runId}}"),
        build_env(DATABASE_URL="postgresql://app:s3cret@db:5432/shop?sslmode=require", CACHE="redis://:s3cret@cache"),
        build_env(REPOSITORY="https://s3cret@host/repository.git", PROFILE="http://host:8080/users/ann@example.com"),
        build_env(ODBC="Server=db;PWD=s3cret;UID=app", DSN="host=db password='s3cret' user=app"),
        build_env(JAVA_OPTS="-Xmx1g -Ddb.password=s3cret -Dsort.key=name"),
        build_shell('PGPASSWORD=s3cret pg_dump shop; TOKEN="$(cat file)" KEY=$1 PWD=/srv run --password=s3cret'),
        build_shell("""curl -H 'X-Api-Key: s3cret' -H "Cookie: $ID" 'https://host/?token=s3cret' "/?key=$KEY" """),
        {"scriptTarget": {"command": ["mysql", "--password=s3cret"]}},
        {"scriptTarget": {"language": "python", "code": "KEY=len\nconnect(password=password)"}},
        {"flowGroupTarget": {"steps": [[{"job": "load"}], [build_env(TOKEN="s3cret")]]}},
        build_aws(Bucket="reports", Key="daily.csv", Tags=[{"Key": "team", "Value": "sales"}]),
        build_aws(environment=[{"name": "DB_PASSWORD", "value": "s3cret"}, {"name": "MODE", "value": "full"}]),
        build_aws(Payload='{"apiKey": "s3cret"}', MasterUserPassword="s3cret"),
    ],
    ids=str,
)
def test_only_credentials_are_masked_and_masks_restore_them(document):
    masked = mask_credentials(document)
    assert json.dumps(masked) == json.dumps(document).replace("s3cret", MASK)
    assert restore_credentials(masked, document) == (document, [])


@pytest.mark.parametrize(
    ("document", "expected"),
    [
        (build_http(url="https://host/?key=a%2Fb+c"), ["a%2Fb+c", "a/b+c", "a/b c"]),
        (build_http(body={"password": 123456}), ["123456"]),
        (build_http(body=r'{"password": "a\"b\u00e4"}'), ['a"bä']),
        (build_env(URL="mysql://app:p@ss@db/shop"), ["p@ss"]),
        (build_env(URL="mysql://app:pa/s#s@db/shop"), ["pa/s#s"]),
        (build_shell("export TOKEN='a b$c'"), ["a b$c"]),
    ],
    ids=str,
)
def test_secret_values_are_decoded_as_the_target_receives_them(document, expected):
    assert get_secret_values(find_credentials(document)) == expected


def build_accounts(*accounts):
    return build_http(body=[{"user": user, "password": password} for user, password in accounts])


@pytest.mark.parametrize(
    ("submitted", "expected"),
    [
        ([("bob", MASK)], [("bob", "second")]),
        ([("bob", MASK), ("ann", MASK)], [("bob", "second"), ("ann", "first")]),
        ([("bob", MASK), ("anna", MASK)], [("bob", "second"), ("anna", "first")]),
        ([("eve", "third"), ("ann", "new"), ("bob", MASK)], [("eve", "third"), ("ann", "new"), ("bob", "second")]),
    ],
)
def test_list_element_keeps_its_own_credential(submitted, expected):
    stored = build_accounts(("ann", "first"), ("bob", "second"))
    assert restore_credentials(build_accounts(*submitted), stored) == (build_accounts(*expected), [])


def test_ambiguous_mask_is_reported():
    stored = build_accounts(("ann", "first"), ("bob", "second"))
    assert restore_credentials(build_accounts(("eve", MASK)), stored)[1] == ["httpTarget.body.0.password"]


FRAGMENTS = [*"{}[]\":,=&?;@\\' \n/#1a", '"token"', "token=", "TOKEN=", "https://", '{"key":', "-H 'Cookie: "]


@given(st.lists(st.sampled_from(FRAGMENTS), max_size=20).map("".join))
def test_masking_any_text_is_idempotent(text):
    masked = mask_credentials(build_http(body=text) | build_shell(text))
    assert mask_credentials(masked) == masked


def test_deeply_nested_json_text_is_masked():
    assert "s3cret" not in str(mask_credentials(build_http(body='{"a":' * 10_000 + '{"token": "s3cret"}')))


@pytest.mark.parametrize(
    "command",
    [
        "mysqldump -uroot -pPLANTED shop | ssh -p2222 backup",
        "docker run --name mysql -p3306:3306 mysql",
        "mariadb-dump -p'PLANTED' shop",
        "mysqldump -h mysql -pPLANTED shop",
        "mysql --password PLANTED shop; vault --api-key 'PLANTED'",
        'psql --no-password shop; mysql --password --host db; login --token "$TOKEN" --token-file path',
        'curl -d "token=PLANTED" https://example.com/',
        'DB_PASSWORD="${DB_PASSWORD:-PLANTED}"; API_TOKEN=${1:-PLANTED}; : "${SECRET:=PLANTED}"',
        'DB_PASSWORD="${DB_PASSWORD:-$OTHER}"; TOKEN=${TOKEN:-}; HOST=${HOST:-db}; cd ${PWD:-/tmp}',
        "curl -fsS -u ann:PLANTED https://example.com/",
        "curl -d password=PLANTED https://example.com/",
        """curl -d '{"author": "ann", "api_key": "PLANTED"}' https://example.com/""",
        'psql "host=db password=PLANTED" -p5432',
        'mysql -p"$MYSQL_PWD" shop; curl -u "ann:$TOKEN" -d token=$TOKEN -d key=1 https://example.com/',
    ],
)
def test_literal_password_argument_is_masked_in_a_command(command):
    masked = mask_credentials({"scriptTarget": {"command": command}})["scriptTarget"]["command"]
    assert masked == command.replace("'PLANTED'", MASK).replace("PLANTED", MASK)
