import pytest

from tests.alerts.receivers import MailServer, Receiver


@pytest.fixture
async def smtp():
    await (mail := MailServer()).start()
    yield mail
    mail.server.close()


@pytest.fixture
async def receiver():
    await (http := Receiver()).start()
    yield http
    await http.runner.cleanup()


@pytest.fixture
async def w(sqlite_world, receiver, caplog):
    """A world whose default channel is the receiver."""
    await sqlite_world.call("POST", "apply", {"channels": [receiver.channel()]})
    yield sqlite_world
    assert not [record for record in caplog.get_records("call") if record.levelname == "ERROR"]
