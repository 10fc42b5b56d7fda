"""Moving runs between versions of their code: upgrades, rollbacks, and which version is the newest."""
