"""A CRF with the interface of sklearn-crfsuite. Pickles name the class by this path."""

from plait.tasks.crf.estimator import CRF as CRF
