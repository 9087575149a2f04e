"""From the host's doorbell to a job: registers, queues, descriptors, checks and counters."""
