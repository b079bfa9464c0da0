"""The parts of replay_agents.py, replay_tools.py and drill_frameworks.py."""
