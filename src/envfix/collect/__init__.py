"""The live machine to a Snapshot, without importing anything from the examined environment."""
