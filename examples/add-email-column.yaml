# yaml-language-server: $schema=../schemas/action.schema.json
#
# Changes code and a PostgreSQL schema in one plan. One rollback returns both, and Apply writes both or neither.
# The database needs a table such as: CREATE TABLE users (id serial PRIMARY KEY, name text NOT NULL)
#
#   takeback resource add app ./app
#   takeback resource add db postgresql://localhost/shop
#   takeback project create shop --resource app --resource db
#   takeback action create --config examples/add-email-column.yaml
#   takeback plan use add-email-column shop
name: local/add-email-column
description: Give users an email address, in the code and in the database
automation_profile: trusted
steps:
  - name: add the column
    sql: ALTER TABLE users ADD COLUMN email text
  - name: fill it
    sql: UPDATE users SET email = lower(name) || '@example.com'
  - name: add the field
    write_file:
      path: models.py
      content: |
        from dataclasses import dataclass


        @dataclass
        class User:
            id: int
            name: str
            email: str
invariants:
  - name: everyone-has-an-email
    text: No user is left without an address
    sql: SELECT id, name FROM users WHERE email IS NULL
    when: before_apply
