"""Labels out of a project and into it: tables, class folders, other projects and trained labels."""
