"""The rules behind the operations that change runs. Each checks everything before it changes anything."""
