"""What an app's leader does: plan, fire, route and record. `docs/architecture.md` shows how the parts fit."""
