"""All that the engine reads from the database for its apps, and the commit that they share."""
