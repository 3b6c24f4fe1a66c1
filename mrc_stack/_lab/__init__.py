"""The lab: a fabric that stays up in a process of its own, and the clients that talk to it."""
