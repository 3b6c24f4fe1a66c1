"""One scenario under several transports or settings: what to run, and what came of it."""
