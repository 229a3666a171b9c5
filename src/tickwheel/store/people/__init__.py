"""Users, tokens and the audit trail."""
