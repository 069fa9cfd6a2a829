"""The shop's tables. `Charge` stands for the records of a payment gateway."""

from django.db import models


class Product(models.Model):
    sku = models.SlugField(primary_key=True)
    cents = models.PositiveIntegerField()
    stock = models.PositiveIntegerField()


class Order(models.Model):
    email = models.EmailField()
    product = models.ForeignKey(Product, models.PROTECT)
    quantity = models.PositiveSmallIntegerField()
    card = models.CharField(max_length=40)
    status = models.CharField(max_length=10, default="placed")


class Charge(models.Model):
    key = models.CharField(max_length=200, primary_key=True)
    cents = models.PositiveIntegerField()
    refunded = models.BooleanField(default=False)


class Subscription(models.Model):
    email = models.EmailField()
    cents = models.PositiveIntegerField()
    active = models.BooleanField(default=True)


class Invoice(models.Model):
    subscription = models.ForeignKey(Subscription, models.PROTECT)
    month = models.DateField()
    cents = models.PositiveIntegerField()
