"""Who is calling, users and the audit trail."""
