"""Tables, migrations and our verbs. Callers never learn which database answers."""
