"""A service's own database: transactions, migrations, repeated requests and stored records."""
