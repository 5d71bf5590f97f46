"""A broker with TLS, client certificates, SASL and access rules."""

import base64
import json
import subprocess
import time
from contextlib import contextmanager

from kafka import KafkaAdminClient
from kafka.admin import UserScramCredentialUpsertion

PASSWORD = "correct-horse-battery"
LISTENERS = {"MUTUAL": "SSL", "LOGIN": "SASL_SSL"}
SECURITY = "org.apache.kafka.common.security"


def make_certificates(folder):
    """An authority with a broker's and a client's certificate, and an unrelated authority."""

    def issue(name, *options):
        command = ["openssl", "req", "-x509", "-days", "2", "-subj", f"/CN={name}", "-newkey", "ec"]
        command += ["-pkeyopt", "ec_paramgen_curve:P-256", "-keyout", f"{name}.key"]
        command += ["-out", f"{name}.pem", *options]
        subprocess.run(command, cwd=folder, check=True, capture_output=True)

    signed = ["-CA", "ca.pem", "-CAkey", "ca.key", "-addext", "basicConstraints=CA:FALSE"]
    issue("ca", "-noenc", "-addext", "keyUsage=keyCertSign")
    issue("stranger", "-noenc")
    issue("broker", "-noenc", *signed, "-addext", "subjectAltName=IP:127.0.0.1")
    issue("client", "-passout", f"pass:{PASSWORD}", *signed)
    both = (folder / "broker.key").read_text() + (folder / "broker.pem").read_text()
    (folder / "keystore.pem").write_text(both)


def unsigned_token(user):
    """What Kafka's built-in OAUTHBEARER validator, which is meant for tests, accepts."""
    parts = [{"alg": "none"}, {"sub": user, "iat": time.time() - 5, "exp": time.time() + 3600}]
    encoded = [base64.urlsafe_b64encode(json.dumps(part).encode()).rstrip(b"=") for part in parts]
    return b".".join([*encoded, b""]).decode()


@contextmanager
def secured_broker(new_broker, folder):
    """`admin` may do anything. `limited` may do only what a test grants."""
    make_certificates(folder)
    login = "listener.name.login"
    scram = f"{SECURITY}.scram.ScramLoginModule required;"
    properties = {
        "ssl.keystore.type": "PEM",
        "ssl.keystore.location": folder / "keystore.pem",
        "ssl.truststore.type": "PEM",
        "ssl.truststore.location": folder / "ca.pem",
        "listener.name.mutual.ssl.client.auth": "required",
        "sasl.enabled.mechanisms": "PLAIN,SCRAM-SHA-256,SCRAM-SHA-512,OAUTHBEARER",
        f"{login}.plain.sasl.jaas.config": f"{SECURITY}.plain.PlainLoginModule required "
        f'user_admin="{PASSWORD}" user_limited="{PASSWORD}";',
        f"{login}.scram-sha-256.sasl.jaas.config": scram,
        f"{login}.scram-sha-512.sasl.jaas.config": scram,
        f"{login}.oauthbearer.sasl.jaas.config": f"{SECURITY}.oauthbearer.OAuthBearerLoginModule "
        'required unsecuredLoginStringClaim_sub="admin";',
        "authorizer.class.name": "org.apache.kafka.metadata.authorizer.StandardAuthorizer",
        "super.users": "User:ANONYMOUS;User:admin;User:CN=client",
    }
    with new_broker(LISTENERS, properties) as broker:
        with KafkaAdminClient(bootstrap_servers=broker.address) as operator:
            for mechanism in ("SCRAM-SHA-256", "SCRAM-SHA-512"):
                user = UserScramCredentialUpsertion("admin", mechanism, PASSWORD)
                operator.alter_user_scram_credentials([user])
        yield broker
