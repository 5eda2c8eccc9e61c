"""How good Shardwright's plans are, and how long they take to find.

Only torchrec_planner needs more than Python's own library, and it runs in a process of its own.
"""
