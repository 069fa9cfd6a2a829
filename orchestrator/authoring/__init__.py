"""What users write: tasks, signals, graphs and scripts. It imports only `model`, and has no I/O and no clock.

Each part imports only those below it:

    scripts/                   what a script can yield, and its replay
    decorators, registry, schedules
    definitions/               tasks and workflows
    fixing                     stores the defaults that reading a payload supplies
    graphs/                    nodes, and their layout as a plan
    signals, steps             descriptions of work, which graphs place and scripts yield
    functions/                 a user's function: its parameters, its decorators and where it is defined
    references/                `.out`, which stands for a later result
    payloads/                  values as JSON, by their annotations
"""
