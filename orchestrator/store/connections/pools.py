from orchestrator.store.connections.transactions import kept_open as kept_open
