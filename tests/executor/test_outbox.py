import random

from tickwheel import wire
from tickwheel.executor.outbox import BUFFERED_LOG_CHARS, Log, Outbox


def deliver(outbox):
    while (report := outbox.seal()) is not None:
        yield report
        outbox.acknowledge(report.number)


def test_chunks_hold_the_text_of_their_offsets_and_head_and_tail_are_whole():
    rng = random.Random(1)
    outbox, log, text, chunks = Outbox(lambda urgent: None), Log(1), "", []
    while len(text) < 6_000_000:
        piece = rng.randbytes(rng.choice([1, 40, 3000, 100_000])).hex()
        outbox.add_log(log, piece)
        text += piece
        if rng.random() < 0.02 and (report := outbox.seal()):
            chunks += report.logs
    outbox.add_result(wire.Result(1, "succeeded", 0, 0))
    outbox.acknowledge(10**9)
    chunks += [chunk for report in deliver(outbox) for chunk in report.logs]
    covered = bytearray(len(text))
    for chunk in chunks:
        end = chunk.offset + len(chunk.text)
        assert text[chunk.offset : end] == chunk.text and len(chunk.text) <= wire.MAX_CHUNK_CHARS
        assert 1 not in covered[chunk.offset : end]
        covered[chunk.offset : end] = b"\1" * len(chunk.text)
    assert 0 not in covered[: wire.LOG_HEAD_CHARS] + covered[-wire.LOG_TAIL_CHARS :] and 0 in covered
    assert outbox.delivered and not outbox.ended


def test_many_long_logs_share_one_bound_and_hold_up_no_other_result():
    outbox = Outbox(lambda urgent: None)
    logs = [Log(run) for run in range(50)]
    for log in logs:
        outbox.add_log(log, "<" + "x" * 1_000_000 + ">")
        assert sum(each.size for each in logs) <= BUFFERED_LOG_CHARS
    assert all(log.chunks[0].text[0] + log.chunks[-1].text[-1] == "<>" for log in logs)
    outbox.add_result(wire.Result(49, "succeeded", 0, 0))
    outbox.add_result(wire.Result(99, "succeeded", 0, 0))
    reports = deliver(outbox)
    assert [result.run for report in (next(reports), next(reports)) for result in report.results] == [99]
