"""The Turn aggregate: its state, rules, commands and next step."""
