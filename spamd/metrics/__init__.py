"""What Prometheus and `spamdctl status` see."""
