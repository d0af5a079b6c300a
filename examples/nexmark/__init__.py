"""Nexmark, the usual set of stream queries, over an auction site's people, auctions and bids.

python -m examples.nexmark q5 [--events N] [--parallelism N]
"""
