"""An order's way from placement to delivery or refund, over four services.

`order`, `email`, `payment` and `consignment` each know only `contracts`, so each can be a worker of its own.
`endpoints` has the HTTP routes, and needs none of their code.
"""
