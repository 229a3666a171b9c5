"""The server's HTTP faces. They translate; `service` decides."""
