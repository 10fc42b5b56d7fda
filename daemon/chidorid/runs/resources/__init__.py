"""What a run has beside its calls: source versions, files, memory, secrets and a mailbox. Each lives on its journal."""
