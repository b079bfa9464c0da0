"""The parts of replay_agents.py."""
