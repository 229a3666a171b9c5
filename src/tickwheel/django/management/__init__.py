"""What Tickwheel adds to `manage.py`."""
