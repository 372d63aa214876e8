"""Workers that hold plans under a lease, and carry out their decisions and intents."""
