"""The forms that operations take on a CPU, which branches cheaply and wants its work to stay in the cache."""
