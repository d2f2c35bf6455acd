"""What users ask of rules, plans and programs: check, prove, verify, explain and bench."""
