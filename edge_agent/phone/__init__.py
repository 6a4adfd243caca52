"""The traveller's web app: its sources, and what builds them into a folder that the coordinator serves."""
