from mail.jobs import digests  # noqa: F401
