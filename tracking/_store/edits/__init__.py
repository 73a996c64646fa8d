"""Changes to stored runs, which survive a kill and can be taken back."""
