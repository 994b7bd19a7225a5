"""The AWS config and credentials files mean what they mean to botocore. Nothing is sent."""

import os
import random
import re

import botocore.exceptions
import botocore.httpsession
import botocore.loaders
import botocore.session
import pytest

from tests.support.processes import EMLIO, run

ROUNDS = 120
LOADER = botocore.loaders.Loader()
A, B, C = (f"http://127.0.0.1:{port}" for port in (1, 2, 3))
INDIRECT = {"key": "from a role, a sign-on or a program"}
PROCESS = """echo '{"Version": 1, "AccessKeyId": "p", "SecretAccessKey": "p"}'"""


def key(name):
    return f"aws_access_key_id = {name}\naws_secret_access_key = {name}/secret\n"


@pytest.fixture
def use(tmp_path, monkeypatch):
    """use(config, credentials, variables) makes those the only AWS settings."""
    monkeypatch.setenv("HOME", str(tmp_path))
    for name in "REQUESTS_CA_BUNDLE", "CURL_CA_BUNDLE", "SSL_CERT_FILE":
        monkeypatch.delenv(name, raising=False)
    monkeypatch.setenv("BOTO_CONFIG", os.devnull)
    monkeypatch.delattr(botocore.httpsession.URLLib3Session, "send")
    (tmp_path / ".aws").mkdir()

    def use(config="", credentials="", variables=None):
        for name in list(os.environ):
            if name.startswith("AWS_") and name != "AWS_EC2_METADATA_DISABLED":
                monkeypatch.delenv(name)
        for name, value in (variables or {}).items():
            monkeypatch.setenv(name, value)
        (tmp_path / ".aws/config").write_bytes(config.encode())
        (tmp_path / ".aws/credentials").write_bytes(credentials.encode())

    return use


def ask():
    result = run(EMLIO.parent / "tests/test_aws_config", "--print", status=None)
    assert result.returncode in (0, 1), result.stderr
    return result


def ours():
    result = ask()
    if result.returncode:
        return None
    return dict(line.split("=", 1) for line in result.stdout.splitlines())


def theirs():
    """None if botocore refuses the files."""
    session = botocore.session.Session()
    session.register_component("data_loader", LOADER)
    try:
        client = session.create_client("s3", aws_access_key_id="-", aws_secret_access_key="-")
        credentials = session.get_credentials()
    except (botocore.exceptions.BotoCoreError, ValueError, TypeError, AttributeError):
        return None
    server = client.meta.endpoint_url.replace("s3.amazonaws", "s3.us-east-1.amazonaws")
    found = {"url": f"{server}/my.bucket/key"}
    found |= {name: session.get_config_variable(name) for name in ("region", "ca_bundle")}
    if credentials and credentials.method not in ("env", "shared-credentials-file", "config-file"):
        return INDIRECT
    if credentials:
        found |= {"key": credentials.access_key, "secret": credentials.secret_key}
        found["token"] = credentials.token
    return {name: value for name, value in found.items() if value}


SERVICES = f"[services x]\ndynamodb =\n  endpoint_url = {B}\ns3 =\n  endpoint_url = {A}\n"
TWO = f"[default]\nendpoint_url = {B}\n{key('d')}[profile lab]\nendpoint_url = {A}\n{key('lab')}"
LAB = {"AWS_PROFILE": "lab"}
OWN = f"[default]\nendpoint_url = {A}\n"
IGNORE = "AWS_IGNORE_CONFIGURED_ENDPOINT_URLS"
CASES = {
    "nothing": (),
    "services": (f"[default]\nservices = x\nendpoint_url = {C}\n{SERVICES}",),
    "services without s3": (f"{OWN}services = x\n[services x]\nsts =\n endpoint_url = {B}\n",),
    "services named in credentials": (SERVICES, "[default]\nservices = x\n"),
    "a variable before services": (
        f"[default]\nservices=x\n{SERVICES}",
        "",
        {"AWS_ENDPOINT_URL": C},
    ),
    "settings in credentials": (OWN, f"[default]\nendpoint_url={B}\nregion=eu-west-3\n{key('c')}"),
    "default profile": (TWO, "", {"AWS_DEFAULT_PROFILE": "lab"}),
    "both variables": (TWO, "", {"AWS_DEFAULT_PROFILE": "lab", "AWS_PROFILE": "default"}),
    **{
        f"title {title}": (TWO.replace("profile lab", title), "", {"AWS_PROFILE": "my lab"})
        for title in (
            "profile 'my lab'",
            'profile  "my lab" ',
            r"profile my\ lab",
            "profile m'y 'lab",
        )
    },
    "the later default": (f"{OWN}{key('a')}[profile default]\nregion = eu-west-3\n",),
    "another service's block": (f"{OWN}dynamodb =\n  endpoint_url = {B}\n",),
    "s3's block": (f"{OWN}s3 =\n\n  # note\n\tendpoint_url = {B}\nregion = eu-west-3\n",),
    "all indented": (f"  [default]\n    endpoint_url = {A}\n    region: eu-west-3\n",),
    "inherited": (f"[profile lab]\n[DEFAULT]\nendpoint_url = {A}\n{key('all')}", "", LAB),
    "DEFAULT alone": ("", f"[DEFAULT]\n{key('all')}"),
    "capitals": (f"[default] ; note\nEndpoint_URL = {A}\n{key('k').upper()}",),
    "CRLF": (TWO.replace("\n", "\r\n"), "", LAB),
    "CR": (TWO.replace("\n", "\r"), "", LAB),
    "no-break spaces": (TWO.replace(" = ", "\xa0=\xa0"), "", LAB),
    "no profile in credentials": (OWN, f"[profile default]\n{key('c')}"),
    "ignored": (f"{OWN}ignore_configured_endpoint_urls = True\n", "", {"AWS_ENDPOINT_URL_S3": B}),
    "ignored by variable": (OWN, "", {IGNORE: "true"}),
    "not ignored": (f"{OWN}ignore_configured_endpoint_urls = true\n", "", {IGNORE: "false"}),
    "bundle": (f"{OWN}ca_bundle = /a.pem\n",),
    "bundle by variable": (f"{OWN}ca_bundle = /a.pem\n", "", {"AWS_CA_BUNDLE": "/b.pem"}),
    "security token": (OWN, f"[default]\n{key('c')}aws_session_token=a\naws_security_token=b\n"),
    "a key is taken whole": (f"{OWN}{key('a')}aws_session_token = t\n", f"[default]\n{key('c')}"),
    "credentials before a program": (
        f"{OWN}credential_process={PROCESS}",
        f"[default]\n{key('c')}",
    ),
    "the environment before a role": (
        f"{OWN}role_arn = r\n",
        "",
        {"AWS_ACCESS_KEY_ID": "e", "AWS_SECRET_ACCESS_KEY": "s", "AWS_SECURITY_TOKEN": "t"},
    ),
    **{
        f"path {path}": ("", TWO, {"AWS_CONFIG_FILE": path} | LAB)
        for path in ("$HOME/.aws/credentials", "${HOME}/.aws/credentials", "~/.aws/credentials")
    },
    "no file": (OWN, "", {"AWS_CONFIG_FILE": "", "AWS_SHARED_CREDENTIALS_FILE": "/$NOT_SET/"}),
    "fips": ("[default]\nregion = us-west-2\nuse_fips_endpoint = true\n",),
    "dual stack": ("[default]\nregion = eu-west-3\ns3 =\n use_dualstack_endpoint = true\n",),
    "china": ("", "", {"AWS_DEFAULT_REGION": "cn-north-1"}),
}


@pytest.mark.parametrize("case", CASES)
def test_settings_are_botocores(use, case):
    use(*CASES[case])
    assert ours() == theirs() is not None


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ((f"{OWN}[default]\n",), "config: line 3: an earlier section"),
        (("", "[a]\r\nx = hunter2\r\nX = hunter2\r\n"), "credentials: line 3: .* twice"),
        (("", "hunter2 = x\n"), "line 1: expected a section"),
        (("", "[default]\nhunter2\n"), "line 2: expected `name = value`"),
        ((f"{OWN}s3 =\n  hunter2\n",), "line 4: .* indented block"),
        ((f"{OWN}services = y\n{SERVICES}",), r"\[services y\]"),
        ((f"{OWN}services = x\n[services x]\ns3 =\nendpoint_url = {B}\n",), "indent the lines"),
        (("[default]\nendpoint_url =\n  region = x\n",), "endpoint_url is an indented block"),
        (("[default]\nregion = example.org/\n",), "region"),
        (("", "[default]\naws_access_key_id = k\n"), "no secret"),
        (("[lab]\n", "", LAB), r"no profile 'lab'.*\[profile NAME\]"),
        ((OWN, "", LAB | {"AWS_ACCESS_KEY_ID": "e", "AWS_SECRET_ACCESS_KEY": "s"}), "no profile"),
    ],
)
def test_what_botocore_refuses_is_refused_with_its_cause(use, files, cause):
    use(*files)
    result = ask()
    assert theirs() is None and result.returncode == 1
    assert re.search(cause, result.stderr) and "hunter2" not in result.stderr


@pytest.mark.parametrize(
    ("files", "cause"),
    [
        ((f"[default]\ns3 =\n  endpoint_url = {A}\n",), "under `s3 =`"),
        ((f"[lab]\nendpoint_url = {A}\n", f"[lab]\n{key('c')}", LAB), "write [profile lab]"),
    ],
)
def test_a_misplaced_endpoint_does_not_send_its_key_to_amazon(use, files, cause):
    use(*files)
    assert "amazonaws.com" in theirs()["url"]
    assert ours() is None and cause in ask().stderr


@pytest.mark.parametrize("place", ["config", "credentials", "nowhere"])
@pytest.mark.parametrize(
    ("name", "lines"),
    [
        ("role_arn", "role_arn = r\nsource_profile = base"),
        ("role_arn", "role_arn = r\nweb_identity_token_file = /t"),
        ("sso_", f"sso_start_url={A}\nsso_region=r\nsso_account_id=1\nsso_role_name=r"),
        ("credential_process", f"credential_process = {PROCESS}"),
        ("AWS_WEB_IDENTITY_TOKEN_FILE", ""),
    ],
)
def test_a_role_is_never_replaced_by_the_key_beside_it(use, name, lines, place):
    own = {"config": "", "credentials": "", place: key("own")}
    use(
        f"{OWN}{lines}\n{own['config']}",
        f"[base]\n{key('base')}[default]\n{own['credentials']}",
        {} if lines else {name: "/t", "AWS_ROLE_ARN": "r"},
    )
    if (name, place) == ("credential_process", "credentials"):
        assert ours() == theirs()
        return
    assert theirs() == INDIRECT and name in ask().stderr
    assert ours() == ({"url": f"{A}/my.bucket/key"} if place == "nowhere" else None)


def test_a_byte_order_mark_changes_nothing(use):
    use(TWO, "", LAB)
    expected = theirs()
    use("\ufeff" + TWO, "", LAB)
    assert ours() == expected


def random_file(chance, titles):
    def setting(name, value, indent):
        name = chance.choice([name, name, name.upper()])
        return f"{indent}{name}{chance.choice([' = ', '=', ': ', '  =  '])}{value}"

    lines = []
    for title in chance.sample(titles, chance.randint(0, len(titles))):
        number, indent = chance.randrange(1, 100), chance.choice(["", "", "", " ", "\t"])
        server = f"http://127.0.0.1:{number}"
        block = [f"{indent}  endpoint_url = {server}1", f"{indent}\t\tother = a=b"]
        groups = [
            [setting("endpoint_url", server, indent)],
            [setting("region", f"eu-west-{number % 3 + 1}", indent)],
            [setting("ca_bundle", f"/{number} #.pem", indent)],
            [
                setting("aws_access_key_id", f"k{number}", indent),
                setting("aws_secret_access_key", f"s={number}:;", indent),
            ],
            [setting("aws_session_token", f"t{number}==", indent)],
            [setting("dynamodb", "", indent), *block],
            [setting("s3", "", indent), *block[not title.startswith("services") :]],
            [chance.choice(["", "# region = x", "   ; [default]", " "])],
        ]
        rare = [
            [setting("services", "x", indent)],
            [setting("ignore_configured_endpoint_urls", chance.choice(["TRUE", "no"]), indent)],
            [chance.choice(["stray", "= x", "[]", "[default]", "region = twice"])],
        ]
        chosen = [g for g in groups if chance.random() < 0.6]
        chosen += [
            g for g, odds in zip(rare, (0.3, 0.1, 0.02), strict=True) if chance.random() < odds
        ]
        chance.shuffle(chosen)
        lines += [f"[{title}]", *(line for group in chosen for line in group)]
    return chance.choice(["\n", "\r\n"]).join(lines)


def test_random_files(use):
    config = ["default", "profile default", "profile lab", "profile 'a b'", "profile a b"]
    config += ["services x", "DEFAULT", "Default", "profile 'lab"]
    variables = {"AWS_PROFILE": "lab", "AWS_DEFAULT_PROFILE": "a b", "AWS_ENDPOINT_URL": C}
    variables |= {"AWS_DEFAULT_REGION": "us-west-2", "AWS_CA_BUNDLE": "/c.pem"}
    accepted = 0
    for seed in range(ROUNDS):
        chance = random.Random(seed)
        use(
            random_file(chance, config),
            random_file(chance, ["default", "lab", "a b", "profile lab"]),
            {name: value for name, value in variables.items() if chance.random() < 0.2},
        )
        expected = theirs()
        assert ours() == expected, seed
        accepted += expected is not None
    assert accepted > ROUNDS / 3
