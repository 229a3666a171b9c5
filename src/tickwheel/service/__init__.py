"""What a user or an executor can do, with its permission checks. Every face of the server goes through here."""
