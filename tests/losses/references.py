"""Each loss for one pair of boxes, in float64 and straight from its paper: matrices, polygons and printed minima."""

import math

import numpy as np

from tests.geometry.oracles import corners, polygon_iou


def smooth(d, beta):
    return np.where(np.abs(d) < beta, np.square(d) / (2 * beta), np.abs(d) - beta / 2)


def covariance(box):
    cos, sin = math.cos(box[4]), math.sin(box[4])
    rotation = np.array([[cos, -sin], [sin, cos]])
    return rotation @ np.diag(np.square(box[2:4]) / 4) @ rotation.T


def kalman_iou(pred, target):
    p, t = covariance(pred), covariance(target)
    own, other, shared = (4 * math.sqrt(np.linalg.det(s)) for s in (p, t, p - p @ np.linalg.inv(p + t) @ p))
    return shared / (own + other - shared)


def gwd(pred, target):
    def root(matrix):
        values, vectors = np.linalg.eigh(matrix)
        return vectors * np.sqrt(values) @ vectors.T

    p, t = covariance(pred), covariance(target)
    squared = np.sum((pred - target)[:2] ** 2) + np.trace(p + t - 2 * root(root(p) @ t @ root(p)))
    return math.log(1 + math.sqrt(squared) / (2 * np.linalg.det(p @ t) ** (1 / 8)))


def kld(pred, target):
    p, inverse, offset = covariance(pred), np.linalg.inv(covariance(target)), (pred - target)[:2]
    divergence = (offset @ inverse @ offset + np.trace(inverse @ p) - math.log(np.linalg.det(inverse @ p))) / 2 - 1
    return 1 - 1 / (1 + math.log(1 + 2 * divergence))


def around_both(pred, target):
    axes = np.array([[math.cos(target[4]), -math.sin(target[4])], [math.sin(target[4]), math.cos(target[4])]])
    return np.ptp(np.r_[corners(pred), corners(target)] @ axes, axis=0)


def giou(pred, target):
    overlap, hull = polygon_iou(pred, target), around_both(pred, target).prod()
    union = (pred[2] * pred[3] + target[2] * target[3]) / (1 + overlap)
    return 1 - overlap + (hull - union) / hull


def diou(pred, target):
    return 1 - polygon_iou(pred, target) + np.sum((pred - target)[:2] ** 2) / np.sum(around_both(pred, target) ** 2)


def aspect_gap(pred, target):
    return 4 / math.pi**2 * (math.atan(target[2] / target[3]) - math.atan(pred[2] / pred[3])) ** 2


def ciou(pred, target, fixed):
    weight = aspect_gap(fixed, target) / (1 - polygon_iou(fixed, target) + aspect_gap(fixed, target))
    return diou(pred, target) + weight * aspect_gap(pred, target)


def eas(residual, overlap, beta, gamma=1 / 9):
    log = math.log(1e-6 + overlap)
    if abs(residual) < beta:
        return 0.5 * (residual**2 / beta - gamma * log)
    return abs(residual) - 0.5 * beta - gamma * log
