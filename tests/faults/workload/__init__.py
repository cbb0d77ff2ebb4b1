"""The clients and jobs that run throughout a round."""
