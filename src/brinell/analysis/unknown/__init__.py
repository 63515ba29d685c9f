"""The figures of unknown inputs."""
