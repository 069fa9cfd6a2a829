"""The only code that depends on private or low-level parts of Celery, kombu and py-amqp.

Each adapter says why no public API will do. tests/broker/test_adapters.py fails if a library changes under one.
"""
