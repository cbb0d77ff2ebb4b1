"""Machines, their network and their disks, all inside the namespaces of one round."""
