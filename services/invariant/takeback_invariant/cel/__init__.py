"""Rules written in the Common Expression Language."""
