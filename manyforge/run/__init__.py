"""The steps of one job, the scheduler, the store and the job cache."""
